from evorl.cli.app import main

main()
