from manymaps.cli import main

main()
