"""System packages in the host image, where a box's own lie beside the machine's."""
