"""The desktop: XFCE on TigerVNC, in the box."""
