from balancing.cli.main import run

run()
