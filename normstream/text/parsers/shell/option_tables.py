"""The options of common programs: their other spellings, and which of them take a value.

`-f/--force` is one option with two names. A final `=` takes a value, and `?` takes one only in the
same word. ORDERED: options end at the first operand. WHOLE: `-name` is one option and not four.
VALUED: an option that isn't listed takes a value.
"""

_KUBECTL = """-n/--namespace= --context= --kubeconfig= --cluster= --user= -s/--server= --token=
    --as= -o/--output= -l/--selector= -f/--filename= -c/--container= -A/--all-namespaces --all
    --force --replicas= --dry-run?"""
_CONTAINER = """ORDERED VALUED -d/--detach -i/--interactive -t/--tty -T/--no-TTY --rm --privileged
    --init -P/--publish-all -q/--quiet --read-only --no-deps --build --service-ports --help
    --no-healthcheck --oom-kill-disable --sig-proxy --remove-orphans -v/--volume= -w/--workdir="""
_GIT_MESSAGE = "-m/--message= -F/--file="
_COPY = "-t/--target-directory= -S/--suffix= -f/--force -i/--interactive -v/--verbose"
_RUNNER = "ORDERED -p/--package= -c/--call= -y/--yes --from= --spec= --with= --python="

_SHARED = {
    # Files
    "rm": "-r/-R/--recursive -f/--force -d/--dir -v/--verbose -i --no-preserve-root",
    "cp": f"{_COPY} -r/-R/--recursive -a/--archive -n/--no-clobber",
    "mv": f"{_COPY} -n/--no-clobber",
    "ln": f"{_COPY} -s/--symbolic",
    "install": f"{_COPY} -m/--mode= -o/--owner= -g/--group= -d/--directory",
    "chmod,chown,chgrp": "-R/--recursive -v/--verbose --reference=",
    "mkdir": "-p/--parents -m/--mode=",
    "touch": "-d/--date= -r/--reference= -t=",
    "truncate": "-s/--size= -r/--reference=",
    "shred": "-n/--iterations= -s/--size= -u -z/--zero -f/--force",
    "ls": "-a/--all -R/--recursive -h/--human-readable",
    "cat,wc,echo,ps,df,du,uname,kill,pkill,killall,diff,uniq": "",
    "head,tail": "-n/--lines= -c/--bytes=",
    "tee": "-a/--append",
    "sort": "-o/--output= -k/--key= -t/--field-separator=",
    "cut": "-d/--delimiter= -f/--fields= -c/--characters= -b/--bytes=",
    "grep,egrep,fgrep,zgrep": """-e/--regexp= -f/--file= -A/--after-context= -B/--before-context=
        -C/--context= -m/--max-count= --include= --exclude= --exclude-dir= -r/--recursive
        -l/--files-with-matches -L/--files-without-match -o/--only-matching -i/--ignore-case
        -q/--quiet -c/--count""",
    "rg": """-e/--regexp= -f/--file= -A/--after-context= -B/--before-context= -C/--context=
        -m/--max-count= -g/--glob= -t/--type= -T/--type-not= -r/--replace= --pre= --files
        -l/--files-with-matches -o/--only-matching -q/--quiet -c/--count""",
    "sed": "-i/--in-place? -e/--expression= -f/--file= -n/--quiet",
    "awk,gawk,mawk": "ORDERED -F/--field-separator= -v/--assign= -f/--file= -i/--include=",
    "jq,yq": "-i/--inplace -f/--from-file= --indent=",
    "tar": """-f/--file= -C/--directory= -x/--extract -c/--create -t/--list --exclude=
        --remove-files --to-command= -I/--use-compress-program=""",
    "zip": "-m/--move -r/--recurse-paths -x/--exclude= -P/--password=",
    "unzip": "-d=",
    "patch": "-i/--input= -o/--output= -p/--strip= -d/--directory=",
    "find,java,go,gcc,g++,cc,clang,ffmpeg,xcodebuild": "WHOLE",
    "openssl": "WHOLE -connect=",
    # Git
    "git": """-C= -c= --git-dir= --work-tree= --namespace= --config-env= --exec-path? -p/--paginate
        -P/--no-pager --bare --no-optional-locks --literal-pathspecs --no-replace-objects""",
    "git push": """-f/--force --force-with-lease? --force-if-includes -d/--delete --mirror --prune
        -n/--dry-run -u/--set-upstream -o/--push-option= --repo= --receive-pack/--exec= --tags
        --no-verify""",
    "git reset": "--hard --merge --keep --soft --mixed -q/--quiet",
    "git clean": "-f/--force -n/--dry-run -i/--interactive -e/--exclude= -q/--quiet",
    "git checkout": """-f/--force -b= -B= --orphan= --conflict= -t/--track? -p/--patch -q/--quiet
        --pathspec-from-file= --ours --theirs -m/--merge -d/--detach -U/--unified=
        --inter-hunk-context=""",
    "git switch": "-f/--force --discard-changes -c/--create= -C/--force-create= --conflict=",
    "git restore": "-S/--staged -W/--worktree -s/--source= -p/--patch -h/--help",
    "git branch": "-d/--delete -f/--force -m/--move -u/--set-upstream-to= -a/--all",
    "git tag": f"{_GIT_MESSAGE} -d/--delete -f/--force -a/--annotate",
    "git commit": f"{_GIT_MESSAGE} -n/--no-verify -a/--all --amend --author= --date= -C= -c=",
    "git merge,git stash,git notes": _GIT_MESSAGE,
    "git apply": "-R/--reverse --check --cached",
    "git rebase": "-x/--exec= -i/--interactive --onto=",
    "git rm": "-f/--force --cached -n/--dry-run",
    "git worktree,git submodule deinit": "-f/--force -b= -B=",
    "git submodule foreach,git bisect run": "ORDERED",
    "git log,git diff,git show": "--output= -S= -G= --grep= --author= -n/--max-count= --name-only",
    "git grep": "-e= -A= -B= -C/--context= -O/--open-files-in-pager?",
    "git clone,git fetch,git pull,git ls-remote": """-f/--force --upload-pack= -b/--branch= --depth=
        -c/--config=""",
    "gh": """-R/--repo= -X/--method= -t/--title= -b/--body= -F/--body-file/--field= -f/--raw-field=
        -H/--header= -q/--jq= --json=""",
    # The network
    "curl": """-d/--data= --data-raw= --data-binary= --data-urlencode= --data-ascii= --json=
        -F/--form= --form-string= -T/--upload-file= -X/--request= -H/--header= -o/--output=
        -O/--remote-name -u/--user= -A/--user-agent= -e/--referer= -b/--cookie= -c/--cookie-jar=
        -m/--max-time= --connect-timeout= --retry= --retry-delay= --retry-max-time= --url=
        -w/--write-out= -x/--proxy= -K/--config= -D/--dump-header= -E/--cert= --key= --cacert=
        --resolve= --connect-to= -r/--range= -C/--continue-at= --output-dir= --proto=
        --max-redirs= --unix-socket= -k/--insecure -L/--location -s/--silent -f/--fail -I/--head""",
    "wget": """-O/--output-document= -o/--output-file= -P/--directory-prefix= --post-data=
        --post-file= --body-data= --body-file= --method= --header= -U/--user-agent= -t/--tries=
        -T/--timeout= -i/--input-file= -e/--execute= -q/--quiet --spider""",
    "ssh": "-B= -b= -c= -D= -E= -e= -F= -I= -i= -J= -L= -l= -m= -O= -o= -p= -Q= -R= -S= -W= -w=",
    "scp,sftp": "-c= -F= -i= -J= -l= -o= -P= -S=",
    "rsync": """-e/--rsh= -n/--dry-run -a/--archive -r/--recursive --exclude= --include= --delete
        -f/--filter= --remove-source-files""",
    "nc,ncat,netcat": "-e/--exec= -c/--sh-exec= -l/--listen -p= -w= -s= -q= -i= -x=",
    # Databases
    "psql": """-c/--command= -d/--dbname= -f/--file= -h/--host= -p/--port= -U/--username=
        -v/--set= -o/--output= -F= -P=""",
    "mysql,mariadb": "-e/--execute= -h/--host= -P/--port= -u/--user= -p/--password? -D/--database=",
    "sqlite3,duckdb": "WHOLE -cmd/-c/-s= -init= -separator= -newline= -nullvalue=",
    "sqlcmd": "-Q/-q= -S= -U= -P= -d= -i=",
    "cockroach": "-e/--execute= --url= --host= -d/--database=",
    "clickhouse-client,snowsql": "-q/--query= -h/--host= -d/--database=",
    "mongo,mongosh": "--eval=",
    "redis-cli,valkey-cli": "-h= -p= -a= -n= -u= -s= --user= --pass=",
    # Containers and clouds
    "docker,podman,nerdctl": """-H/--host= -c/--context= --config= -l/--log-level= -D/--debug
        -f/--force -a/--all -v/--volumes""",
    "docker compose,podman compose,docker-compose": """-f/--file= -p/--project-name= --profile=
        --env-file= --project-directory= -v/--volumes --rmi=""",
    "docker run,docker exec,podman run,podman exec,nerdctl run,nerdctl exec": _CONTAINER,
    "docker compose run,docker compose exec,docker-compose run,docker-compose exec": _CONTAINER,
    "docker container run,docker container exec": _CONTAINER,
    "kubectl,oc": _KUBECTL,
    "helm": "-n/--namespace= --kube-context= --kubeconfig= -f/--values= --set= --dry-run?",
    "aws": """--profile= --region= --endpoint-url= --output= --query= --no-cli-pager --debug
        --exclude= --include= --acl=""",
    "terraform,tofu,terragrunt": "WHOLE -destroy/--destroy -auto-approve/--auto-approve",
    "systemctl": "--user --now -q/--quiet --no-pager -H/--host= -t/--type= -f/--force",
    "crontab": "-u=",
    # Packages and builds
    "npm,pnpm,yarn": """-g/--global --prefix= -w/--workspace= -C/--dir= --filter= --cwd= --registry=
        -s/--silent -f/--force --dry-run""",
    "pip,pip3": "-r/--requirement= -i/--index-url= -q/--quiet -U/--upgrade -y/--yes",
    "make": "-C/--directory= -f/--file= -j/--jobs? -s/--silent -n/--dry-run",
    # Interpreters
    "sh,bash,dash,zsh,ksh,ash,mksh,fish": "ORDERED -o= -O= --rcfile= --init-file= -c/--command",
    "python": "ORDERED -c= -m= -W= -X=",
    "node,bun": "ORDERED -e/--eval= -p/--print= -r/--require= --import= --input-type=",
    "perl": "ORDERED -e/-E= -i? -I= -M? -m? -F? -x?",
    "ruby": "ORDERED -e= -i? -I= -r= -C= -F?",
    "php": "ORDERED -r= -d= -f= -S=",
    "lua,osascript,Rscript,julia": "ORDERED -e=",
    "pwsh,powershell": """ORDERED WHOLE -c/-Command/-command= -e/-enc/-EncodedCommand=
        -ExecutionPolicy=""",
    # Wrappers
    "sudo,doas": """ORDERED -u/--user= -g/--group= -h/--host= -p/--prompt= -C/--close-from=
        -D/--chdir= -R/--chroot= -r/--role= -t/--type= -T/--command-timeout= -U/--other-user=
        -s/--shell -i/--login -e/--edit -a= -c=""",
    "su,runuser": "-c/--command= -s/--shell= -g/--group= -u/--user= -l/--login",
    "env": "ORDERED -u/--unset= -C/--chdir= -S/--split-string= -P= -a/--argv0=",
    "xargs": """ORDERED -a/--arg-file= -d/--delimiter= -E= -e/--eof? -I/-J= -i/--replace? -L=
        -l/--max-lines? -n/--max-args= -P/--max-procs= -s/--max-chars= -R= -S= -0/--null
        --process-slot-var=""",
    "parallel": """ORDERED -j/--jobs= -n/--max-args= -N= -a/--arg-file= -S/--sshlogin= -I=
        -C/--colsep= -d/--delimiter= --timeout= --delay= --joblog= --results= --halt= --retries=
        --workdir=""",
    "timeout": "ORDERED -s/--signal= -k/--kill-after=",
    "nice": "ORDERED -n/--adjustment=",
    "ionice": "ORDERED -c/--class= -n/--classdata=",
    "stdbuf": "ORDERED -i/--input= -o/--output= -e/--error=",
    "time": "ORDERED -f/--format= -o/--output=",
    "exec": "ORDERED -a=",
    "watch": "ORDERED -n/--interval= -d/--differences?",
    "flock": "ORDERED -w/--timeout= -E/--conflict-exit-code=",
    "strace,ltrace": "ORDERED -e= -o= -p= -s= -u= -E= -P= -a= -b= -I= -O= -S= -X=",
    "nsenter,unshare,chroot,systemd-run": "ORDERED -t/--target= --userspec= -u/--unit? --uid=",
    "sshpass": "ORDERED -p= -f= -d= -P=",
    "script": "-c/--command=",
    "caffeinate": "ORDERED -t= -w=",
    "xvfb-run": "ORDERED -n/--server-num= -s/--server-args= -f= -e= -w= -p=",
    "command,builtin,nohup,setsid,busybox,toybox,coproc,taskset,chrt,eval,trap,pkexec": "ORDERED",
    "unbuffer,fakeroot,proxychains,torsocks,noglob,cross-env,source,.": "ORDERED",
    "npx,bunx,uvx,uv tool run,pipx run,npm exec,pnpm exec,pnpm dlx,yarn exec,yarn dlx": _RUNNER,
    "uv run": """ORDERED --with= --with-requirements= -p/--python= --project= --directory= --extra=
        --group= --package= --env-file= --index= -m/--module""",
    "poetry run,pipenv run,pdm run,hatch run,bundle exec": "ORDERED",
    "direnv exec": "ORDERED",
    "nix-shell": "--run/--command= -A/--attr= -I=",
    "mise": "-c/--command= -C/--cd=",
    "screen": "ORDERED -S= -c= -e= -h= -p= -s= -t= -T=",
    "conda run,mamba run,micromamba run": "ORDERED -n/--name= -p/--prefix= --cwd=",
}
OPTIONS = {name: options for names, options in _SHARED.items() for name in names.split(",")}
