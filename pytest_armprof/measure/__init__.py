"""Planning each test, and measuring it in rounds of fresh workers."""
