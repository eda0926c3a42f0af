"""SocialRanker: signals of what a user would choose next, and learnt weights that combine them."""
