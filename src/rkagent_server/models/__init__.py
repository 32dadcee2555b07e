"""From a description of a model to one that is loaded and ready to run."""
