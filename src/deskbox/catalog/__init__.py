"""What boxes are made from: images, templates and volumes."""
