from swerm.cli import main

main()
