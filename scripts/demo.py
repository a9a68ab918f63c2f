"""Set up, learn a network from the bundled survey, and compare it with the true one."""

from bootstrap import install, run

SURVEY, TRUE, OUT = "pdbn_jax/examples/survey13.csv", "pdbn_jax/examples/standin13.csv", "results/demo"


def pdbn(*words):
    print("\n$ pdbn", *words, end="\n\n", flush=True)
    run("pdbn_jax", *words)


if __name__ == "__main__":
    install()
    print("The survey is simulated from a made-up web of 13 species, with every parameter at 0.8.")
    pdbn("learn", SURVEY, "--model", "foodweb", "--max-parents", "4", "--out", OUT)
    pdbn("compare", OUT, TRUE)
