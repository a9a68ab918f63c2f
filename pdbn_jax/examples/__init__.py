"""Small files to try the package on. Find them with `importlib.resources.files("pdbn_jax.examples")`.

`standin4.csv` and `standin13.csv` are made-up webs, of the sizes of the two in Auclair, Peyrard and Sabbadin's paper.
`survey13.csv` is simulated from the larger one, with every parameter at 0.8. In this directory:

    pdbn simulate standin13.csv --model foodweb --sites 20 --times 30 --protected-from 13 --seed 0 --out survey13.csv

`shore.csv` is a made-up field sheet in long form, and `shore-network.csv` holds the six edges planted in it. Presence
follows a logistic model with effects of plot, year and cage, in which an edge moves the log-odds by 2.2. The counts are
random, and say no more than that a species was there.
"""
