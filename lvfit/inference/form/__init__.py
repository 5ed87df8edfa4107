"""What the data say once the rates may depart from the form of the equations."""
