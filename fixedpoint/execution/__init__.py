"""Running a program: `interpreter` says what it means, and `schedule` gets there faster."""
