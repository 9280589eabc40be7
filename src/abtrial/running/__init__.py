"""Create, dispatch, publish and clean up runs."""
