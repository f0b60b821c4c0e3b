from backdrop.cli import main

main()
