from dualmrf.cli import main

main()
