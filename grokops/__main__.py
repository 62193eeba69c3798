from grokops.cli import main

main()
