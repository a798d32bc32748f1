"""What is stored, and each format's version."""
