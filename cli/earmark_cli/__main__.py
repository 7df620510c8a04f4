from earmark_cli.main import main

main()
