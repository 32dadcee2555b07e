"""The cffi binding of librkllmrt.so, and the Backend built on it."""
