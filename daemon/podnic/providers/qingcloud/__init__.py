"""QingCloud NICs on the node. Only the controller calls the cloud; this side uses CloudNICs."""
