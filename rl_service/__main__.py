from rl_service.cli import main

main()
