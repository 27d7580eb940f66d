"""Message passing: a general engine for any model, and a faster layout for grids."""
