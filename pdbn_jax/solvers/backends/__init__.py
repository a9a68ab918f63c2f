"""Integer-programming backends behind one `Program` protocol."""
