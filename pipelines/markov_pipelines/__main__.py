from markov_pipelines.cli.main import main

main()
