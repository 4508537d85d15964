from thali.cli import main

main()
