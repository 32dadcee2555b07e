"""The llama.cpp Backend and checkpoint conversion (extra "cpu")."""
