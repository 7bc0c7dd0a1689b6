from .programs.main import main

main()
