from ubp_platform.cli.main import main

if __name__ == "__main__":
    main()
