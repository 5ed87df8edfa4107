"""The engine's primitives: one protocol, in a form for each kind of device."""
