"""Showing a scene: pictures, fly-throughs, exports and the web page."""
