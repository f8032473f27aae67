"""What each command does, from validated arguments to files and printed output."""
