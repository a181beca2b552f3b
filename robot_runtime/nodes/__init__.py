"""Thin rclpy shells, one process each."""
