from rkagent_server.cli.server import main

main()
