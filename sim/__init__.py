"""A simulated rig that sits below the real drivers."""
