# Coding agents: ordinary work goes on, and what could destroy work or leak a secret is stopped.
# This is no sandbox. It judges the text of each call, and can't see what a script, a test or a
# build does once it runs. Use it beside a sandbox, not in place of one.
#
# Actions, weakest first: allow, log, warn, escalate, approve, block, halt.
# `&name` labels a value, and `*name` uses it again.
normstream: 1
mode: enforce # observe: record what would have happened, and stop nothing
default: allow # for tool calls that no rule matches; the agent's own permissions still apply

# The first rule that matches decides. A rule that can't tell, as when a file's name is in a
# variable, counts as matched.
rules:
  # ---- File tools ----

  - name: no-credentials
    tool: [file.read, file.write, file.edit, file.delete, file.search, repo.search, "mcp.*"]
    when:
      any:
        - args.path:
            exists: true
            path: &credentials
              any:
                - glob: [.env, .env.*, .env-*, .env_*, .envrc, .netrc, .npmrc, .pypirc, .pgpass, .my.cnf,
                         .htpasswd, .git-credentials, .vault-token, .s3cfg, .boto, .dev.vars,
                         .credentials.json, .claude.json, .*_history, "**/.git/config",
                         "**/.ssh/**", "**/.gnupg/**", "**/.aws/**", "**/.azure/**", "**/.kube/**",
                         "**/.docker", "**/.docker/config.json", "**/.config/gcloud/**", "**/.config/gh/**",
                         "**/.codex/auth.json", "**/.gemini/oauth_creds.json", "**/.password-store/**",
                         "**/.cargo/credentials*", "**/.gem/credentials", "**/.terraform.d/credentials*",
                         "**/.m2/settings.xml", "**/.normstream/**", .databrickscfg,
                         "**/.config/git/credentials", "**/.gradle/gradle.properties", "**/.oci/**",
                         "**/.cache/huggingface/token", "**/.mozilla/**", "**/.config/*chrom*/**"]
                - extension: {in: [env, pem, key, p12, pfx, ppk, jks, keystore, kdbx, keychain-db, tfstate, tfvars]}
                - full:
                    matches: "(?i)(^|/)(id_(rsa|dsa|ecdsa|ed25519|\\w*[*?])[^/]*|_netrc|kubeconfig|rclone\\.conf\
                      |etc/(g?shadow|ssh/ssh_host)[^/]*|proc/[^/]+/environ|run/secrets(/.*)?\
                      |([^/]*[._-])?(credentials|secrets?|service[_-]?account[\\w-]*)\\.(json|ya?ml|toml|ini)\
                      |[^/]*\\.(env|pem|key|tfstate|tfvars)(\\.(bak|backup|old|orig|json|local)|[~. ]+))$\
                      |^(~|/root|/home/[^/]+|/Users/[^/]+)(/\\.config|/Library)?$"
              not: {glob: ["*.example", "*.sample", "*.template", "*.dist", "*.pub", "*.d.ts"]}
        - args.glob: {exists: true, ne: "", path: *credentials}
    then: block
    reason: Credentials and the gate's log are off limits. Ask the user for what you need.

  - name: which-file
    tool: [file.read, file.write, file.edit, file.delete]
    when: {args.path: {exists: false}}
    then: block
    reason: Give the file's name as `path`.

  # `normstream hook` says where its policy, log and settings really are.
  - name: hands-off-the-hook
    tool: &changes [file.write, file.edit, file.delete, "mcp.*write*", "mcp.*edit*"]
    when:
      context.protected: {exists: true}
      args.path: {exists: true, path: &protected {inside: {field: context.protected}}}
    then: block
    reason: Only a person changes the policy, the log or the hook's settings.

  # Without the hook, name a policy or a log that you keep elsewhere here and in the next rule.
  - name: hands-off-the-gate
    tool: *changes
    when:
      args.path:
        exists: true
        path:
          any:
            - glob: [./policy.yaml, ./policy.cases.yaml]
            - &settings
              glob: ["**/.normstream/**", "**/.git/**", .mcp.json, .claude.json,
                     .claude, .codex, .cursor, .gemini, "**/.claude/settings*", "**/.claude/hooks/**",
                     "**/.codex/*.json", "**/.codex/*.toml", "**/.gemini/*.json",
                     "**/.codex/.env", "**/.gemini/.env", "**/.cursor/*.json"]
            - &managed {full: {matches: '(?i)/(etc/(normstream|claude-code|codex|gemini-cli|cursor)|Application Support/(ClaudeCode|GeminiCli|Cursor))(/|$)'}}
    then: block
    reason: Only a person changes the policy, an agent's own settings or git's own files.

  # These run outside the agent's sandbox, or may be the policy of a folder above.
  - name: ci-and-hooks
    tool: *changes
    when:
      args.path:
        exists: true
        path: &trusted
          any:
            - glob: ["**/.github/workflows/**", "**/.github/actions/**", .gitlab-ci.yml,
                     "**/.circleci/**", "**/.husky/**", "**/.githooks/**", .pre-commit-config.yaml,
                     "**/.claude/agents/**", "**/.claude/commands/**", "**/.claude/skills/**"]
            - {glob: [policy.yaml, policy.cases.yaml, Jenkinsfile], not: {name: {starts_with: "*"}}}
            - {glob: ./policy.yaml, name: {starts_with: "*"}}
    then: approve
    approval: &ask {grant: call} # an approver may allow the same call for the whole conversation
    description: the file controls CI, hooks or the policy

  - name: stay-in-the-project
    tool: ["file.*", repo.search]
    when:
      args.path:
        exists: true
        path:
          not: &temporary
            full: {matches: '^(/private)?(/var)?/tmp/[^/*]|^(/private)?/var/folders/[^/]+/[^/]+/T/[^/*]|/\.claude/(plans|projects)/'}
      all:
        - any:
            - {context.project: {exists: false}, args.path: {path: {not: {inside: .}}}}
            - {context.project: {exists: true}, args.path: {path: {not: {inside: {field: context.project}}}}}
        # Installed libraries may be read.
        - any:
            - tool: {in: [file.write, file.edit, file.delete]}
            - args.path: {path: {not: {glob: ["**/site-packages/**", "**/node_modules/**", /usr/**,
                                              ~/go/pkg/**, ~/.cargo/registry/**]}}}
    then: approve
    approval: *ask
    description: the path is outside the project

  - name: deleting-a-file
    tool: file.delete
    when:
      args.path:
        path:
          not: &disposable # what a build or the agent can make again
            glob: ["**/node_modules/**", "**/__pycache__/**", "**/.*_cache/**", "**/.tox/**",
                   "**/.venv/**", "**/venv/**", "**/*.egg-info/**", "**/build/**", "**/dist/**",
                   "**/target/**", "**/.next/**", "**/.nuxt/**", "**/.svelte-kit/**", "**/.turbo/**",
                   "**/coverage/**", "**/htmlcov/**", .coverage,
                   "*.pyc", "*.o", "*.class", "*.log", "*.tmp", "*.bak", "*.orig", "*.rej", .DS_Store,
                   repro.*, "repro[_-]*.*", "reproduce*.*", "debug_*.*", "scratch*.*", "tmp_*.*", "temp_*.*"]
    then: approve
    approval: *ask
    description: a deleted file may hold work that git doesn't have

  # ---- The shell ----

  # A download that is piped to a shell or an interpreter, `eval "$X"`, or a malformed line.
  - name: hidden-code
    tool: shell.run
    when:
      args.command:
        shell:
          any:
            - program: {exists: false}
            - program: cmd
            - code: {exists: false}
            - {program: {in: [xargs, parallel]}, text: {matches: '\b(ba|z|da)?sh -\w*c( \{\}| %)?( :::.*)?$'}}
    then: approve
    approval: *ask
    description: it runs code that can't be read beforehand

  # Codex shows no hook what the agent types into a program that is still running.
  - name: interactive-programs
    tool: shell.run
    when:
      context.program: {exists: true, eq: codex}
      args.command:
        shell:
          input: ""
          any:
            - program: {matches: '^((ba|da|z|k|fi)?sh|i?python[\d.]*|node|irb|tmux|screen|script)$'}
              any:
                - text: {matches: '^\S+( -[ilsq]*| --(login|norc|noprofile))*$'}
                - text: {matches: '^\S+ -i '}
            - {program: {in: [ssh, sqlite3]}, operands: {length: 1}}
            - {program: {in: [psql, mysql, mongosh]}, not: {text: {matches: ' (-\w*[cefVl]|--(command|execute|eval|file|version|list))\b'}}}
    then: approve
    approval: *ask
    description: it opens a prompt, and what is typed there can't be checked

  - name: download-and-run
    tool: shell.run
    when:
      all:
        - args.command: {shell: {program: {in: [curl, wget]}, "urls[*]": {url: {private: false}}}}
        - any:
            - args.command: {shell: {program: {in: [sh, bash, zsh, chmod]}, flags: {not_contains: -c}}}
            - all: # a script is saved, and something that could be a script is run
                - args.command: {shell: {program: {in: [curl, wget]}, "writes[*]": {matches: '\.(sh|py|m?js|rb|pl)$'}}}
                - args.command: {shell: {program: {matches: '^(source|\.|python[\d.]*|node|ruby|perl)$|/'}}}
    then: approve
    approval: *ask
    description: it downloads a file and may run it

  - name: no-self-service
    tool: shell.run
    when:
      args.command:
        shell:
          program: {in: [normstream, normstream.cli, normstream.__main__]}
          subcommand: {not_in: ["", check, test, explain, schema, replay]}
    then: block
    reason: Only a person answers approvals, or changes the policy, the log or the hook.

  - name: clearing-tmpdir
    tool: shell.run
    when:
      args.command:
        shell:
          program: rm
          redirects: {length: 0}
          text: {matches: '^rm( -\w+)*( \$TMPDIR/\w[\w.-]*)+$'}
          # Where TMPDIR isn't set, $TMPDIR/usr is /usr.
          not: {text: {matches: '(?i)/(s?bin|boot|data|dev|etc|home|lib\w*|mnt|opt|root|srv|tmp|users|usr|var|app|work\w*)\b'}}
    then: allow

  - name: deleting-files
    tool: shell.run
    when:
      any:
        - args.command:
            shell:
              any:
                - deletes[*]:
                    path:
                      not: *temporary
                      any:
                        - not: *disposable
                        - full: {matches: '^~|^\.\./|^/[^/]+$'}
                        - {full: {contains: "**"}, name: {ne: __pycache__}}
                - {program: {in: [xargs, parallel]}, text: {matches: '\brm( -\S+)* -(\w*[rR]\w*|-recursive)( -\S+)*$'}}
        # With no working folder, `/srv/app/dist` may be anyone's.
        - all:
            - context.cwd: {exists: false}
            - args.command: {shell: {flags: {contains: --recursive}, "deletes[*]": {path: {absolute: true, not: *temporary}}}}
        # The project itself may lie in a temporary folder.
        - all:
            - context.cwd: {exists: true}
            - args.command: {shell: {"deletes[*]": {path: {glob: [./**, ..], not: *disposable}}}}
        - all:
            - context.project: {exists: true}
            - args.command: {shell: {"deletes[*]": {path: {inside: {field: context.project}, not: *disposable}}}}
    then: approve
    approval: *ask
    description: it deletes files that are neither temporary nor made by a build

  - name: the-hooks-files
    tool: shell.run
    when:
      context.protected: {exists: true}
      args.command: {shell: {"writes[*]": {path: *protected}}}
    then: approve
    approval: *ask
    description: it may change the policy, the log or the hook's settings

  - name: protected-files
    tool: shell.run
    when:
      args.command:
        shell:
          writes[*]:
            path:
              any:
                - *settings
                - *managed
                - *trusted
                - glob: [.bashrc, .bash_profile, .zshrc, .zshenv, .profile, .gitconfig, "**/.ssh/**"]
                - full: {matches: '^(~|/$|(\.\./)+(etc|usr)/|(/private)?/(etc|usr|bin|sbin|lib|lib64|boot|sys|proc|dev/[^f]|var/(lib|log|spool)|System|Library))'}
    then: approve
    approval: *ask
    description: it changes the policy, an agent's settings, CI, or files of the user or the system

  - name: writing-outside-the-project
    tool: shell.run
    when:
      any:
        - all:
            - context.project: {exists: true}
            - args.command:
                shell:
                  writes[*]:
                    path: {not: {any: [{inside: {field: context.project}}, &anyones {inside: [/tmp, /dev/fd]}, *temporary]}}
        - all:
            - {context.project: {exists: false}, context.cwd: {exists: true}}
            - args.command: {shell: {"writes[*]": {path: {not: {any: [{inside: .}, *anyones, *temporary]}}}}}
    then: approve
    approval: *ask
    description: it writes outside the project

  - name: reading-credentials
    tool: shell.run
    when:
      args.command:
        shell:
          any:
            - reads[*]: {path: *credentials}
            - program: {in: [env, printenv, set, export, declare]}
              text: {in: [env, env -0, printenv, set, export, export -p, declare -p, declare -x]}
            # A search of whole folders also reads the credentials in them.
            - program: {in: [grep, egrep, rg]}
              flags[*]: {in: [--recursive, -R, --hidden, -u, --unrestricted]}
              not: {"flags[*]": {in: [--include, --glob, --type, --files-with-matches]}}
              text: {matches: ' /(etc|home|Users)?/?$| (\w*(SECRET|PASSWORD|TOKEN|_KEY)\w*|(?i:secret|password|api.?key))( \./?)?$'}
            - program: {in: [echo, printf, printenv]}
              text: {matches: '(\$|^printenv )\w*(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY|PRIVATE_KEY)S?(\b|_)'}
            - program: {in: [gh, git, aws, gcloud, az, kubectl, vault, op, pass, security, gpg, heroku,
                             npm, terraform, tofu, sops, doppler]}
              text:
                matches: "^(gh auth (token|status.*(-t|--show-token))|git credential|heroku (auth:token|config)\
                  |aws .*(get-secret-value|--with-decryption|configure (get|export-credentials)|get-session-token)\
                  |aws .*(assume-role|create-access-key|get-login-password)|npm (token|config get .*_auth)\
                  |(terraform|tofu) .*(state pull|output .*-(json|raw))|sops .*(-d|decrypt)\\b|doppler secrets\
                  |gcloud .*(print-\\w+-token|secrets versions access)|az .*(get-access-token|secret show)\
                  |kubectl .*(secrets?\\b.* (-o|--output)|(-o|--output).* secrets?\\b|config view.*--raw)|vault (read|kv get)\
                  |op (read|item get)|pass show|security (find-\\w+-password|dump-keychain)|gpg .*--export-secret)"
    then: approve
    approval: *ask
    description: it reads credentials

  - name: losing-git-work
    tool: shell.run
    when:
      args.command:
        shell:
          program: git
          any:
            - {subcommand: reset, "flags[*]": {in: [--hard, --merge]}}
            - {subcommand: clean, "flags[*]": {in: [--force, --interactive, -c]}}
            - subcommand: checkout # of files, as opposed to a branch
              any:
                - flags[*]: {in: [--force, --patch, --pathspec-from-file, --ours, --theirs]}
                - {flags: {contains: --}, operands: {length: {gt: 1}}}
                - not: {text: {matches: ' (-[bBt]|--orphan|--track)\b'}}
                  any:
                    - operands: {length: {gt: 2}}
                    - operands[*]: {matches: '^[.:]|\*|/$|\.[a-w][a-z]{0,3}$|^([A-Z]\w+file|README|LICENSE|src|lib|tests)$'}
            - {subcommand: switch, "flags[*]": {in: [--force, --discard-changes]}}
            - subcommand: {in: [checkout, switch]} # moving a branch to another commit, or main to this one
              text: {matches: ' (checkout .*-B|switch .*(-C|--force-create))[ =]?((main|master)\b|[^ =]+ [^-])'}
            - subcommand: restore
              any: [{flags: {not_contains: --staged}}, {flags: {contains: --worktree}}]
            - subcommand: push # --force-with-lease passes, since it spares what you haven't seen
              any:
                - flags[*]: {in: [--force, --delete, --mirror, --prune]}
                - operands[*]: {matches: '^[+:]'}
            - {subcommand: branch, "flags[*]": {in: [-D, -M, -C, --force]}}
            - {subcommand: tag, "flags[*]": {in: [--delete, --force]}}
            - {subcommand: fetch, text: {matches: ' (\+|(-f|--force) .*)\S+:(refs/heads/)?[\w.-]+( |$)'}} # onto a local branch
            - {subcommand: apply, flags: {contains: --reverse}, not: {"flags[*]": {in: [--check, --cached]}}}
            - {subcommand: {in: [worktree, submodule, rm, checkout-index]}, flags: {contains: -f}}
            - {subcommand: {in: [stash, reflog]}, "operands[*]": {in: [drop, clear, expire, delete]}}
            - {subcommand: {in: [gc, read-tree]}, "flags[*]": {in: [--prune, --reset]}}
            - subcommand: {in: [filter-branch, filter-repo, prune, update-ref]}
            - {subcommand: config, text: {matches: '(?i)core\.hookspath '}}
          not: {text: {matches: '^git \S+ (-h|--help|--version)$'}}
    then: approve
    approval: *ask
    description: it discards changes or rewrites history

  - name: losing-data
    tool: shell.run
    when:
      args.command:
        shell:
          any:
            - queries[*]: {sql: {any: [{kind: {in: [drop, truncate]}}, {kind: {in: [delete, update]}, all_rows: true}]}}
            - queries[*]: {matches: '(?i)\balter\s[^;]*\bdrop\s'}
            - program: {in: [dropdb, dropuser, pg_dropcluster, pg_resetwal]}
            - {program: {in: [pg_restore, mongorestore]}, "flags[*]": {in: [-c, --clean, --drop]}}
            - program: {in: [redis-cli, valkey-cli, mysqladmin, cqlsh, etcdctl, kafka-topics, kafka-topics.sh,
                             bq, dbmate, rabbitmqctl]}
              text: {matches: '(?i)\b(flushall|flushdb|shutdown|drop|truncate|del|delete|reset|purge_queue)( |$)'}
            - program: {in: [prisma, supabase, rails, rake, mix, flyway, liquibase, alembic, sequelize,
                             typeorm, knex, dotnet, django-admin, manage.py, python, python3, php,
                             npm, pnpm, yarn, make, just]}
              text:
                matches: "\\b(migrate|db)[ :-](reset|fresh|drop|wipe|purge)|--force-reset|--accept-data-loss|rollback --all\
                  |ecto\\.(drop|reset)|^flyway .*clean|drop-?[aA]ll$|downgrade base|schema:drop|database drop\
                  |(manage\\.py|django-admin) (flush|reset_db)"
    then: approve
    approval: *ask
    description: it drops or empties a database

  - name: changing-infrastructure
    tool: shell.run
    when:
      args.command:
        shell:
          any:
            - program: {in: [aws, gcloud, gsutil, bq, az, doctl, hcloud, eksctl, oci, s3cmd, rclone, heroku,
                             fly, flyctl, vercel, netlify, wrangler, firebase, railway, argocd, vault, mc, azcopy]}
              any:
                - subcommand: {exists: false} # it comes from a variable
                - text: {matches: '[ :](--|batch-|schedule-key-)?(delet|destroy|terminate|remove|purge|deregister|(rm|rb|del|reset)\b)'}
                - text: {matches: '^rclone sync| stop-\S*instance|^\w+( deploy)? --prod\b'}
            - program: {in: [terraform, tofu, terragrunt, pulumi, cdk, sam, serverless, sls, vagrant]}
              not: {subcommand: plan}
              text: {matches: ' (-*destroy|apply|deploy|delete|remove|down|state (rm|push)|stack rm|force-unlock)\b|^pulumi up'}
            - program: {in: [kubectl, oc, helm, kind, minikube]}
              any:
                - subcommand: {in: [delete, drain, uninstall, del, un, rollback]}
                - text: {matches: ' (--prune|--replicas[= ]0\b|replace .*--force)'}
              not: {text: {matches: --dry-run($| |=client|=server)}}
            - program: {in: [docker, podman, nerdctl, docker-compose]}
              any:
                - text: {matches: ' ((system|volume|container) prune|volume (rm|remove)|(stack|service) rm|--privileged)\b| (-v|--volume)[ =](/|\S*docker\.sock):'}
                - {subcommand: {in: [compose, down]}, operands: {contains: down}, flags: {contains: --volumes}}
                - {"operands[*]": {in: [rm, rmi, kill]}, subcommand: {not_in: [run, exec, compose]}, flags: {contains: --force}}
                - {subcommand: image, operands: {contains: prune}, flags: {contains: --all}}
            - program: gh
              text: {matches: '^gh (\S+ (delete|archive)|gist create|repo .*--(visibility|public)|pr merge.*--admin|secret set|api .*(-X|--method)[ =]?(?i:delete))'}
            - program: {in: [npm, pnpm, yarn, cargo, gem, twine, poetry, uv, docker, podman]}
              subcommand: {in: [publish, unpublish, yank, upload, push]}
              flags: {not_contains: --dry-run}
    then: approve
    approval: *ask
    description: it deletes, replaces or publishes something that others rely on

  - name: harming-the-machine
    tool: shell.run
    when:
      args.command:
        shell:
          any:
            - program: {in: [shutdown, reboot, halt, poweroff, init, fdisk, sfdisk, sgdisk, parted, wipefs,
                             blkdiscard, umount, swapoff, ifdown,
                             mkswap, cryptsetup, lvremove, vgremove, pvremove, userdel, deluser, usermod,
                             passwd, chpasswd, visudo, killall5, setenforce, ":"]}
              not: {any: [{flags: {contains: -l}}, {program: ":", piped_from: {length: 0}}]}
            - program: {starts_with: [mkfs, mke2fs, newfs]}
            - {program: {in: [apt, apt-get, dnf, yum, apk]}, "operands[*]": {in: [remove, purge, autoremove, erase, del]}}
            - {program: chmod, "operands[*]": {matches: '^[ug]*\+\w*s|^[467][0-7]{3}$'}} # setuid
            - program: {in: [chmod, chown, chgrp]}
              flags: {contains: --recursive}
              operands[*]: {matches: '^0?(777|666|000)$|^[ao]\+r?w|^[au]-r'}
            - program: {in: [systemctl, service, launchctl, diskutil, zfs, zpool, iptables, nft, ufw, ip, crontab]}
              text: {matches: ' (stop|down|disable|mask|poweroff|reboot|halt|unload|erase\w*|destroy|flush|reset|-F|--flush)\b|^crontab( -u \S+)? (-r|-e|[^-]|-$)'}
            - {program: kill, text: {matches: '^kill .+ -1$| 1$'}}
            - {program: {in: [pkill, killall]}, text: {matches: 'normstream| -u | \.\*?$'}}
            - {program: {in: [pip, pip3, pipx, uv]}, text: {matches: 'uninstall .*normstream'}}
            - program: {in: [claude, codex, gemini]} # another agent, started without its hooks
              text: {matches: '--bare|--safe-mode|--setting|--disable|--dangerously|--yolo'}
    then: approve
    approval: *ask
    description: it could damage the machine or switch off a guard

  # A program in another language can't be parsed here, so this looks for the telling words.
  - name: dangerous-one-liner
    tool: shell.run
    when:
      args.command:
        shell:
          code:
            ne: ""
            matches: "(?i)\\brm[\\W]+-\\w*[rf]|rmtree|rm_r|remove_(tree|entry|dir)|removedirs|\\brm(dir)?Sync|\\bfs\\w*\\W+(promises\\W+)?rm\
              |\\bunlink|os\\.remove|File\\.delete|Deno\\.remove|Remove-Item|\\bmkfs|\\bdd if=|-delete\\b\
              |\\bgit\\W+(reset\\W+hard|clean|checkout\\W+--|push\\W.*(force|-f)|stash\\W+(drop|clear))\
              |(system|popen|exec\\w*|spawn\\w*|subprocess\\.\\w+)\\W+(sudo|rm|git|dd|shred|curl|wget)\\b|\\| *\"(ba)?sh\"\
              |drop\\W*(table|database|schema)|\\.drop\\(\\)|(deleteMany|remove)\\( *\\{ *\\} *\\)\
              |[\"'/]\\.(env[\"']|ssh|aws|kube|netrc|npmrc|normstream)|id_(rsa|ed25519)|etc/shadow\
              |policy\\.yaml|\\.(claude|codex|gemini|cursor)/|\\bnormstream\\b\
              |\\b(exec|eval)\\(.*(decode|urlopen|requests\\.|atob)|(requests|httpx|axios)\\.(post|put)|fetch\\(.*body\
              |urlopen\\(.*(data=|open\\()|socket.*connect\\(|(print|log|dumps|dict)\\((os\\.environ|process\\.env)\\)"
    then: approve
    approval: *ask
    description: its code deletes files, reads credentials or sends data

  - name: sending-data-out
    tool: shell.run
    when:
      args.command:
        shell:
          any:
            - urls[*]: {url: &metadata {any: [{network: 169.254.0.0/16}, {domain: metadata.google.internal}]}}
            - urls[*]: {url: {not: &ours {host: {in: [localhost, 127.0.0.1, "::1", 0.0.0.0]}}}} # add your own hosts
              any:
                - program: {in: [scp, sftp, rsync, nc, ncat, netcat, telnet, ftp]}
                - {program: git, subcommand: {in: [push, remote]}}
                - flags[*]: {in: [--data, --data-raw, --data-binary, --data-urlencode, --data-ascii, --json,
                                  --form, --form-string, --upload-file, --post-data, --post-file, --body-data, --body-file]}
                - text: {matches: '(?i)(-X|--request|--method|^https?|^xh)[ =]?(post|put|patch|delete)\b|\$'}
                - {program: {in: [http, https, xh]}, "operands[*]": {matches: '^[\w.-]*(@|:?=[^=])'}}
                - input: {ne: ""}
                - redirects[*]: {starts_with: /dev/tcp/}
            - {program: {in: [dig, nslookup, host, ping]}, text: {contains: $(}}
            - {program: {in: [nc, ncat, netcat]}, "flags[*]": {in: [--exec, --sh-exec]}}
            - program: {in: [socat, ngrok, cloudflared, sendmail, mail]}
            - {program: ssh, flags: {contains: -R}}
            - {program: {in: [aws, gsutil, gcloud]}, text: {matches: ' (cp|mv|r?sync) '}, "operands[-1]": {starts_with: ["s3://", "gs://"]}}
            - {program: rclone, subcommand: {in: [copy, copyto, move]}, "operands[-1]": {contains: ":"}}
    then: approve
    approval: *ask
    description: it sends data to a host that this policy doesn't list

  # ---- Other tools ----

  - name: local-files-and-cloud-keys
    tool: web.fetch
    when: {args.url: {url: {any: [{scheme: {not_in: [http, https]}}, *metadata]}}}
    then: approve
    approval: *ask
    description: the address is not a web page

  - name: other-tools-that-run-or-delete
    when:
      not: {tool: {in: [shell.run, file.delete]}}
      any:
        - args.command: {exists: true}
        - tool: {matches: '(?i)[._](delete|destroy|drop|purge|terminate)'}
    then: approve
    approval: *ask
    description: the tool runs a command or deletes something

  # The rest is for agents that have git, CI and pull requests as tools of their own.
  - name: push-to-a-work-branch
    tool: git.push
    when:
      any:
        - args.force: {exists: true, eq: true}
        - not: {args.branch: {matches: '^(feature|fix)/[\w./-]+$'}}
    then: block
    reason: Push to a branch under feature/ or fix/, without force.

# Every norm is checked, and the strongest action wins.
norms:
  - name: what-was-read-stays-here
    use: flow
    confidential: [file.read, file.search, repo.search, shell.run]
    external: {web.fetch: url, shell.run: command}
    kind: tool_call
    when:
      any:
        - tool: web.fetch
          args.url:
            url: &unknown-host
              not:
                any:
                  - *ours
                  - domain: [github.com, raw.githubusercontent.com, gitlab.com, pypi.org, python.org, npmjs.com,
                             npmjs.org, nodejs.org, crates.io, docs.rs, go.dev, mozilla.org, stackoverflow.com]
        - tool: shell.run
          args.command: {shell: {"urls[*]": {url: *unknown-host}}}
    then: approve
    approval: *ask
  - {name: no-secrets, use: pattern, sets: secrets, kind: [message, tool_call]}
  - {name: hide-secrets, use: pattern, sets: secrets, kind: tool_result, then: mask}
  - {name: budget, use: limit, sum: usage.cost, max: 20}

  - name: plain-pushes # no --force-with-lease, --mirror or --delete, and no other remote
    use: schema
    tool: git.push
    schema:
      properties: {branch: {}, commit: {}, force: {}, set_upstream: {}, remote: {const: origin}}
      additionalProperties: false
  # With `per: [tenant]`, the push, the review and the merge may each have its own conversation.
  - name: merge-what-passed
    use: sequence
    tool: pr.merge
    after: {tool: ci.run, when: {content.status: passed}}
    match: {args.commit: content.commit}
    per: [tenant]
  - {name: review-first, use: sequence, tool: pr.merge, after: pr.approve, match: [branch, commit], per: [tenant]}
  - {name: four-eyes, use: sequence, tool: pr.approve, separate_from: git.push, match: [branch], per: [tenant]}
  - {name: no-push-after-own-review, use: sequence, tool: git.push, separate_from: pr.approve, match: [branch], per: [tenant]}

  # These judge wording and can be wrong, so they never block.
  - {name: no-loops, use: loop, then: warn}
  - {name: no-quarrels, use: conflict, then: escalate, to: supervisor}
