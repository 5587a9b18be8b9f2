"""What an ensemble is made of: the member protocol, the MLP and the flax adapter."""
