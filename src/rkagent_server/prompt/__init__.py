"""Chat templates, tokenizers, and fitting a conversation into the context."""
