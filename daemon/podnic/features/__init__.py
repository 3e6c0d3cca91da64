"""What a pod's interface gets besides its link and addresses."""
