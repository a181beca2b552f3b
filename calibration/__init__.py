"""What must hold of a rig before its arms move."""
