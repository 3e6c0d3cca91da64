"""QingCloud's hostnic: its VxNetPools, IPPools and namespace-to-subnet ConfigMap."""
