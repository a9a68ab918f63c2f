from pdbn_jax.cli import main

main()
