from upstander_common.garbage import collect_seldom

collect_seldom()
