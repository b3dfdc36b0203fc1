"""One model on several servers, and the way by which new weights reach them."""
