"""Search schedules on a device, and keep the winners. See docs/tuning.md."""
