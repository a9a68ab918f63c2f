"""How sure each edge is: priors over networks, the likelihood with the network summed out, and sampling."""
