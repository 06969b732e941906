"""Per-sample gradients at work: private training, and finding wrong labels."""
