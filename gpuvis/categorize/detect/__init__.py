"""Finding every object in a picture: proposals for the flow, and the choice among them."""
