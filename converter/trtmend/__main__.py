from trtmend.cli import main

main()
