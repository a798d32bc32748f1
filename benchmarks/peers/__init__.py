"""What a user would put together without Upstander."""
