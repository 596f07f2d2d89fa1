//! The owner's own git settings, however they are laid out.

use sealpoint_testkit::SECRET;

use super::Scene;

/// As a dotfile manager leaves them.
const DOTFILES: &str = r#"mkdir -p ~/dotfiles/git ~/dotfiles/hooks ~/dotfiles/bin ~/.config; cd ~/dotfiles
    mv ~/.gitconfig config; ln -s dotfiles/config ~/.gitconfig; ln -s ../dotfiles/git ~/.config/git
    echo '*.log' > git/ignore; echo '*.txt diff=mine' > git/attributes; echo 'Why:' > ~/.gitmessage
    echo private > diary
    printf '#!/bin/sh\necho hooked\n' > bin/check; printf '#!/bin/sh\necho "$@"\n' > bin/say; chmod +x bin/*
    ln -s ../bin/check hooks/pre-commit
    git config -f git/config include.path ../../dotfiles/aliases
    git config -f aliases alias.say '!~/dotfiles/bin/say'
    git config -f aliases alias.lg "log --graph --pretty=format:'%Cred%h%Creset -%C(yellow)%d %s' -1"
    git config --global includeIf.gitdir:~/project/.path .gitconfig-work
    git config --global includeIf.gitdir:~/elsewhere/.path .gitconfig-play
    git config -f ~/.gitconfig-play user.email play@example.com
    git config -f ~/.gitconfig-work include.path dotfiles/work
    git config -f work user.email work@example.com
    git config -f work user.signingKey 3AA5C34371567BD2A1B2C3D4E5F60718293A4B5C
    git config -f work url.https://example.com/.insteadOf ex:
    git config --global commit.template '~/.gitmessage'
    git config --global core.hooksPath '~/dotfiles/hooks'
    git config --global credential.helper 'cache --timeout=3600'
    git config --global core.sshCommand 'ssh -i ~/.ssh/id_ed25519 -o IdentitiesOnly=yes'
    git config --global filter.lfs.clean 'git-lfs clean -- %f'
    git config --global core.pager 'less -FRX'
    cd ~/project; touch a.log b.tmp
    git remote add gist https://gist.example.com/8f14e45fceea167a5a36dedd4bea2543.git"#;
const REPORT: &str = "set +e; exec 2>&1; git config --list --show-origin; git status -s; git check-attr -a a.txt
    git say hello; git lg; git ls-remote --get-url ex:shop; GIT_EDITOR='head -1' git commit --allow-empty; true";

#[test]
fn git_inside_reads_what_it_reads_outside() {
    let scene = Scene::with_repository();
    scene.outside(DOTFILES);
    let same = |variables: &str| {
        let outside = scene.outside(&format!("{variables}\n{REPORT}"));
        let script = format!("{variables}\nsp run --sandbox -- sh -c \"$REPORT\"");
        let inside = scene.as_user("sh").args(&["-c", &script]).env("REPORT", REPORT).ok();
        assert_eq!((&*inside.stdout, &*inside.stderr), (&*outside, ""));
        outside
    };
    let said = same("");
    for text in ["work@example.com", "diff: mine", "hello", "example.com/shop", "hooked", "Why:"] {
        assert!(said.contains(text), "{text}: {said}");
    }
    assert!(said.contains("b.tmp") && !said.contains("a.log"), "{said}");
    scene.confined(&[], "! cat ~/dotfiles/diary && ! git config --global a.b c").ok();

    scene.outside(
        "mkdir -p ~/xdg/git; echo '*.tmp' > ~/xdg/git/ignore; echo '*.*' > ~/ignored
         git config -f ~/moved core.excludesFile '~/ignored'",
    );
    assert!(!same("export XDG_CONFIG_HOME=~/xdg").contains("b.tmp"));
    assert!(!same("export GIT_CONFIG_GLOBAL=~/moved").contains("??"));
}

#[test]
fn a_token_in_a_config_is_held_back_and_the_real_file_keeps_it() {
    let scene = Scene::with_repository();
    let tokens = ["ghp_R8x2Lq9TzV4mKd7Wn3Yb6Hc1Jf5Gs0PaEuXo", "opensesame", "eDphY2Nlc3M", SECRET];
    let [issued, password, basic, stored] = tokens;
    let url = scene.receiver.url();
    scene.outside(&format!(
        "git config --global github.token {password}; git config --global include.path more
         git config --global url.https://{issued}@example.com/.insteadOf git@example.com:
         git config --global credential.helper '!f() {{ echo password={password}; }}; f'
         git config -f ~/more my.note {stored}; git config -f ~/more include.path old
         echo '# was {issued}' > ~/old
         git config http.https://example.com/.extraHeader 'AUTHORIZATION: basic {basic}'
         git remote add origin {}/shop.git",
        url.replace("://", &format!("://ada:{password}@"))
    ));
    let before = scene.outside("git config --list");
    let script = "git config --list; cat ~/.gitconfig ~/more ~/old .git/config; git fetch
                  git ls-remote --get-url git@example.com:shop; git config pull.rebase true";
    let output = scene.confined(&[], script).ok().says("https://example.com/shop");
    let output = output.says("held back in .git/config: http.*.extraheader, remote.origin.url");
    tokens.iter().for_each(|token| assert!(!output.text().contains(token), "{output:?}"));
    let bearer = format!("Bearer {SECRET}");
    assert_eq!(scene.receiver.requests()[0].header("authorization"), Some(bearer.as_str()));
    assert_eq!(scene.outside("git config --list"), before + "pull.rebase=true\n");
    scene.confined(&["--read", "../.gitconfig"], "git config github.token").ok().says(password);
}

#[test]
fn commits_inside_are_unsigned_and_those_outside_stay_signed() {
    let scene = Scene::with_repository();
    scene.outside(
        "ssh-keygen -qt ed25519 -N '' -f ~/.ssh/signing; git config --global gpg.format ssh
         git config --global user.signingKey ~/.ssh/signing; git config --global tag.gpgSign true
         git config commit.gpgSign true",
    );
    let commit = "git commit -q --allow-empty -m a; git cat-file commit HEAD";
    let script = format!("set -e; {commit}; git tag -m a a; git config commit.gpgSign false");
    let output = scene.confined(&[], &script).ok().says("nothing is signed inside");
    assert!(!output.stdout.contains("gpgsig"));
    assert!(scene.outside(commit).contains("gpgsig"));
}

#[test]
fn no_setting_shows_a_credential_or_what_the_sandbox_has_chosen() {
    let scene = Scene::with_repository();
    scene.outside(
        "git clone -q --bare . fixture; git -C fixture config core.excludesFile ~/notes/a
         git config --global commit.template ~/.netrc; git config --global init.templateDir ~
         git config --global core.excludesFile ~/project/ignored; touch ignored ~/tokens.sh
         git config --global alias.deploy '!. ~/tokens.sh; make'",
    );
    let script = "! cat ~/.netrc && ! cat ~/tokens.sh && ! cat ~/notes/a && { ln -sf ~/notes/a ignored; true; }";
    scene.confined(&[], script).ok();
    scene.confined(&[], script).current_dir(scene.path("user/library")).ok();
}
