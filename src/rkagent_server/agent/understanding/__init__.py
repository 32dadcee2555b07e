"""What a sentence asks for, judged before any model sees it."""
