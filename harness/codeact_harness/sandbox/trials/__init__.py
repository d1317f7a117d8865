"""Programs that a judge runs, each with a guest to itself. They measure, and compare nothing."""
