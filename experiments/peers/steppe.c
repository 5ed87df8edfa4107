/* The steppe's rules in C with cell lists, as a speed to compare with. Build with cc -O3 -lm.
   Usage: steppe RUNS DAYS TILES_ACROSS. Prints animal-steps, CPU seconds, mean deer, mean wolves. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "random.h"

typedef struct { float x, y, east, north; int feeding, gone; } Animal;
typedef struct { int *last, *before, across; float per_metre; } Cells;

static const float BIRTH = 10 / 365.f, CAPACITY = 300, CUB = 0.07f, DEATH = 2 / 365.f;
static float side, circle[4096][2], wobble[4096][2];

/* Tables of random headings and of normal turns keep trigonometry out of the loop. */
static void fill_tables(void) {
  for (int i = 0; i < 4096; i++) {
    double share = (i + 0.5) / 4096, low = -6, high = 6;
    while (high - low > 1e-9) {
      double middle = (low + high) / 2;
      if (erfc(-middle / sqrt(2)) / 2 < share) low = middle; else high = middle;
    }
    circle[i][0] = cos(2 * M_PI * share), circle[i][1] = sin(2 * M_PI * share);
    wobble[i][0] = cos(low / 2), wobble[i][1] = sin(low / 2);
  }
}

static Animal born_at(float x, float y) {
  float *heading = circle[next() & 4095];
  return (Animal){x, y, heading[0], heading[1], 0, 0};
}

static inline void turn(Animal *a) {
  float *by = wobble[next() & 4095], east = a->east * by[0] - a->north * by[1];
  a->north = a->east * by[1] + a->north * by[0], a->east = east;
}

static inline void face(Animal *a, float east, float north) {
  float length = sqrtf(east * east + north * north);
  if (length > 0) a->east = east / length, a->north = north / length;
}

static inline void slide(float *place, float *heading, float distance) {
  *place += *heading * distance;
  if (*place < 0) *place = -*place, *heading = -*heading;
  if (*place > side) *place = 2 * side - *place, *heading = -*heading;
}

static inline void move(Animal *a, float distance) {
  slide(&a->x, &a->east, distance), slide(&a->y, &a->north, distance);
}

static inline int clamp(float value, int most) { return value < 0 ? 0 : value > most ? most : value; }

/* The cell that holds a point, or with `shift` 0.5 the first of the four that are nearest to it. */
static inline int cell_of(const Cells *cells, const Animal *a, float shift) {
  int most = cells->across - 1 - (shift > 0);
  return clamp(a->y * cells->per_metre - shift, most) * cells->across +
         clamp(a->x * cells->per_metre - shift, most);
}

/* With `spread`, an animal is listed in four cells and a search reads one; else the reverse. */
static inline void list(Cells *cells, const Animal *all, int count, const int spread) {
  for (int c = 0; c < cells->across * cells->across; c++) cells->last[c] = -1;
  for (int i = 0; i < count; i++)
    for (int first = cell_of(cells, all + i, spread / 2.f), k = 0; k < (spread ? 4 : 1); k++) {
      int c = first + (k & 1) + (k >> 1) * cells->across;
      cells->before[4 * i + k] = cells->last[c], cells->last[c] = 4 * i + k;
    }
}

static inline Animal *nearest(const Cells *cells, Animal *all, const Animal *from, float radius,
                              const int spread) {
  Animal *best = NULL;
  float least = radius * radius;
  for (int first = cell_of(cells, from, !spread / 2.f), k = 0; k < (spread ? 1 : 4); k++)
    for (int e = cells->last[first + (k & 1) + (k >> 1) * cells->across]; e >= 0; e = cells->before[e]) {
      Animal *a = all + e / 4;
      float east = a->x - from->x, north = a->y - from->y, square = east * east + north * north;
      if (square <= least && !a->gone) least = square, best = a;
    }
  return best;
}

static int close_gaps(Animal *all, int count) {
  int kept = 0;
  for (int i = 0; i < count; i++) all[kept] = all[i], kept += !all[i].gone;
  return kept;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  int runs = atoi(argv[1]), days = atoi(argv[2]), tiles = atoi(argv[3]), room = 4000 * tiles * tiles;
  side = 300 * tiles;
  Animal *deer = malloc(room * sizeof *deer), *wolves = malloc(room * sizeof *wolves);
  int across = side / 32, *crowd = malloc(tiles * tiles * sizeof *crowd);
  Cells cells = {malloc(across * across * sizeof(int)), malloc(4 * room * sizeof(int)), across, across / side};
  double deer_days = 0, wolf_days = 0;
  fill_tables();
  clock_t began = clock();
  while (runs--) {
    int n = 160 * tiles * tiles, p = 22 * tiles * tiles;
    float pool = 0;
    for (int i = 0; i < n; i++) deer[i] = born_at(side * uniform(), side * uniform());
    for (int i = 0; i < p; i++) wolves[i] = born_at(side * uniform(), side * uniform());
    for (int day = 0; day < days; day++) {
      deer_days += n, wolf_days += p;
      list(&cells, wolves, p, 1);
      for (Animal *a = deer; a < deer + n; a++) {
        Animal *threat = nearest(&cells, wolves, a, 16, 1);
        if (threat && threat->x == a->x && threat->y == a->y) *a = born_at(a->x, a->y);
        else if (threat) face(a, a->x - threat->x, a->y - threat->y); else turn(a);
        move(a, threat ? 18 : 9);
      }
      list(&cells, deer, n, 0);
      int pack = p, herd = n, kills = 0;
      for (Animal *a = wolves; a < wolves + pack; a++) {
        Animal *target = a->feeding ? NULL : nearest(&cells, deer, a, 14, 0);
        if (a->feeding) a->feeding--;
        else if (!target) turn(a), move(a, 26);
        else {
          face(a, target->x - a->x, target->y - a->y), a->x = target->x, a->y = target->y;
          if (next() & 1) {
            target->gone = 1, a->feeding = 5, kills++;
            if ((pool += CUB) >= 1) pool -= 1, wolves[p++] = born_at(a->x, a->y);
          }
        }
        a->gone = uniform() < DEATH;
      }
#define TILE(a) (tiles == 1 ? 0 : clamp(a->y / 300, tiles - 1) * tiles + clamp(a->x / 300, tiles - 1))
      for (int t = 0; t < tiles * tiles; t++) crowd[t] = 0;
      if (tiles == 1) crowd[0] = herd - kills;
      else for (Animal *a = deer; a < deer + herd; a++) crowd[TILE(a)] += !a->gone;
      for (int t = 0; t < tiles * tiles; t++) crowd[t] = ceilf(BIRTH / CAPACITY * 0x1p24f * crowd[t]);
      int kept = 0;
      for (Animal *a = deer; a < deer + herd; a++) {
        uint64_t word = next();
        if (a->gone) continue;
        if ((word >> 40) < (int)(BIRTH * 0x1p24f)) deer[n++] = born_at(a->x, a->y);
        if ((int)(word & 0xFFFFFF) >= crowd[TILE(a)]) deer[kept++] = *a;
      }
      for (int young = herd; young < n; young++) deer[kept++] = deer[young];
      n = kept, p = close_gaps(wolves, p);
    }
  }
  double seconds = (double)(clock() - began) / CLOCKS_PER_SEC, records = (double)atoi(argv[1]) * days;
  printf("%.0f %f %f %f\n", deer_days + wolf_days, seconds, deer_days / records, wolf_days / records);
}
