from apex_dqn.cli import main

main()
